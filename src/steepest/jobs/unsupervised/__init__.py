"""What cluster, pca and detect share: the choice of columns, and the files that they write."""
