"""What a key column's name says about whether its values will recur in new rows."""

import re

from steepest.tables.strings import name_words

_ID_SUFFIX = r"( ?(id|no|nr|num|number|code|key|name|uuid|编号|号))?"
_INDIVIDUAL = re.compile(
    r"(id|uid|pid|ptid|mrn|(.* )?(subj|u?subject|patient|participant|person|individual|respondent"
    r"|customer|cust|client|user|member|employee|student|pupil|child|household|family|donor|animal"
    r"|speaker|borrower|account|.*(患者|病人|客户|用户|学生|员工|会员|受试者))"
    rf"{_ID_SUFFIX}|学号|工号)"
)
_RECURRING_ENTITY = re.compile(
    r"((.* )?(store|shop|branch|product|item|sku|category|type|class|status|brand|make|model|region"
    r"|city|town|state|country|county|district|zip|area|station|dept|department|channel|series"
    rf"|ticker|symbol|.*(店|商品|产品|类别|城市|地区|省)){_ID_SUFFIX})"
)


def normalize(name: str) -> str:
    """The words of a column's name, in lower case and separated by spaces."""
    return " ".join(name_words(name))


def is_individual(name: str) -> bool:
    """Such as patient_id: new rows are likely to come from other individuals."""
    return bool(_INDIVIDUAL.fullmatch(normalize(name)))


def is_recurring_entity(name: str) -> bool:
    """Such as store or country: new rows are likely to come from the same ones."""
    return bool(_RECURRING_ENTITY.fullmatch(normalize(name)))
