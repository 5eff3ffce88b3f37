"""Matrix products, moments and nearest neighbours, a cache-sized tile at a time."""
