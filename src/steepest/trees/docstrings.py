"""The numpydoc entries of the six tree estimators, each written once."""

import inspect
import re
from collections.abc import Callable
from typing import TypeVar

Estimator = TypeVar("Estimator", bound=type)

# A parameter's default is added from the constructor.
_ENTRIES = """
n_estimators : int
    The number of trees in a forest, or the most rounds of boosting. With three or more classes,
    a round has a tree for each.
loss : str or function
    For numbers: "squared_error", "absolute_error", "huber", "quantile"; or "poisson", "gamma" or
    "tweedie", which predict through a logarithm. For classes, "log_loss". A function
    ``loss(y, raw)`` returns each row's gradient and Hessian and, for validation, its loss.
quantile : float or None
    The quantile that ``loss="quantile"`` predicts. ``None`` takes ``alpha``.
alpha : float
    For ``loss="huber"``, the share of the residuals whose error is squared.
power : float
    For ``loss="tweedie"``, from 1 to 2: the variance is taken to grow as the mean to this power.
learning_rate : float
    The factor on each tree's values, above 0 and at most 2.
criterion : str
    The impurity that a split reduces. For regression, "squared_error". For classes, "gini", or
    "entropy" (also called "log_loss") for information gain in bits.
splitter : {"best", "random"}
    "random" tries one random threshold for each feature, which gives a smoother model. In a
    forest with ``bootstrap=False``, these are extremely randomised trees.
max_depth : int or None
    The greatest depth of a tree. ``None`` is no limit.
max_leaf_nodes : int or None
    The most leaves of a tree. With a limit, the split of greatest gain is made first.
min_samples_split : int or float
    The fewest rows that a node needs to be split: a count, or a share of all rows.
min_samples_leaf : int or float
    The fewest rows in a leaf: a count, or a share of all rows.
min_weight_fraction_leaf : float
    The least share of the total weight in a leaf.
min_impurity_decrease : float
    The least decrease in impurity for a split, weighted by the node's share of the rows.
ccp_alpha : float
    Prune each branch whose splits lower the impurity by no more than this, on average.
monotonic_cst : array, dict or None
    1 for a feature with which the prediction must never fall, -1 for one with which it must never
    rise, and 0 for the others; or a dict of those by name. For two classes it is the second's
    probability.
min_child_weight : float
    The least sum of Hessians in a leaf.
min_split_gain : float
    The least gain for a split: XGBoost's ``gamma``.
l2_regularization : float
    The L2 penalty on leaf values: XGBoost's ``lambda``.
subsample : float
    The share of the rows that is drawn for each round.
colsample_bytree : float
    The share of the features that is drawn for each tree.
max_features : int, float, "sqrt", "log2" or None
    How many of the tree's features are tried at each node: a count, a share, a function of
    their number, or ``None`` for all.
bootstrap : bool
    Whether each tree's rows are drawn with replacement, or are all rows.
oob_score : bool or function
    Whether to score each row with the trees that did not draw it. A function ``metric(y_true,
    y_pred)`` replaces accuracy or R².
max_samples : int, float or None
    The rows drawn for each tree: a count, a share, or ``None`` for as many as X has.
max_bins : int
    The most bins of a numeric feature; thresholds lie between bins. A feature with no more
    distinct values than this gets a bin for each, but boosting shares a budget of bins among
    hundreds of mostly constant features. At most 255 for boosting, 10,000 for a forest
    and 65,535 for a single tree.
categorical_features : "from_dtype", array or None
    The names, positions or mask of numeric columns that are categories. A frame's text and
    category columns always are.
category_smoothing : float
    A category's levels are ranked as if each had this many more rows of the node's mean.
early_stopping : "auto" or bool
    Whether to stop when the validation loss no longer falls, and keep the best round. The rows
    are ``X_val``, or else held out of ``X``. "auto" stops if ``X_val`` or ``n_iter_no_change``
    is given.
validation_fraction : float
    The share of ``X`` that early stopping holds out, stratified, without ``X_val``.
n_iter_no_change : int or None
    Stop early, after so many rounds without gain. ``None`` is 20, if the fit stops early at all.
tol : float
    The share by which a round must lower the best validation loss to count.
class_weight : dict, "balanced" or None
    A factor on the weight of each label's rows. "balanced" evens out the classes. In a forest,
    "balanced_subsample" does so for each tree's own rows.
warm_start : bool
    Whether ``fit`` keeps the trees that there are, and adds more up to ``n_estimators``.
verbose : int
    Above 0, print a line for each round or tree.
random_state : int, RandomState or None
    Seeds the draws of rows, features and thresholds.
n_jobs : int or None
    The number of threads. ``None`` is every core. The model does not depend on it.
tree_ : Bunch
    The nodes as arrays under scikit-learn's names, and each split's ``gain``.
oob_score_ : float
    The accuracy or R² of the out-of-bag predictions, with ``oob_score``.
oob_prediction_ : ndarray of shape (rows,)
    With ``oob_score``, each row's mean over the trees that did not draw it; NaN if all did.
oob_decision_function_ : ndarray of shape (rows, classes)
    With ``oob_score``, each row's class shares in the trees that did not draw it.
n_iter_ : int
    The number of rounds kept.
baseline_ : ndarray of shape (trees in a round,)
    The raw prediction before any tree.
link_ : {"identity", "log"}
    Whether the trees add up to the prediction, or to its logarithm.
expected_value_ : float or ndarray of shape (classes,)
    The mean raw prediction for the training rows, from which ``shap_values`` count.
validation_score_ : ndarray
    Minus the validation loss, before the first round and after each. Empty without validation
    rows.
classes_ : ndarray of shape (classes,)
    The sorted labels.
feature_importances_ : ndarray of shape (features,)
    Each feature's share of the gain, or decrease in impurity, of all splits.
is_categorical_ : ndarray of shape (features,)
    Which features are categories.
n_features_in_ : int
    The number of features.
feature_names_in_ : ndarray of shape (features,)
    The column names, if X was a frame.
"""
_COMMON = (
    "expected_value_",
    "feature_importances_",
    "is_categorical_",
    "n_features_in_",
    "feature_names_in_",
)


def documented(*attributes: str) -> Callable[[Estimator], Estimator]:
    """Append Parameters and Attributes to a class's docstring. Name its own ``attributes``."""
    entries = {entry.split()[0]: entry for entry in re.split(r"\n(?=\w)", _ENTRIES.strip())}

    def extend(estimator: Estimator) -> Estimator:
        lines = [inspect.cleandoc(estimator.__doc__ or ""), "", "Parameters", "----------"]
        for name, parameter in inspect.signature(estimator).parameters.items():
            default = repr(parameter.default).replace("'", '"')
            lines.append(entries[name].replace("\n", f", default={default}\n", 1))
        lines += ["", "Attributes", "----------"]
        lines += [entries[name] for name in (*attributes, *_COMMON)]
        estimator.__doc__ = "\n".join(lines)
        return estimator

    return extend
