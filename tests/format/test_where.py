import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import strategies as st

from streamdata.errors import ConfigError
from streamdata.format.where import matching
from tests.format.test_npy import others_parsing
from tests.packs.test_fuzz import EXAMPLES
from tests.properties import count_outcomes

TABLE = pa.table(
    {
        "sample_id": ["a", "b", "c", "d"],
        "dataset": ["ava", "wasd", None, "it's"],
        "ratio": [0.0, 0.5, 1.0, None],
        "count": [1, 2, 3, -4],
        "good": [True, False, None, True],
        "odd name": [1, 0, 0, 0],
        "nothing": pa.nulls(4),
    }
)


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("dataset == 'ava'", "a"),
        ('dataset == "it\'s"', "d"),
        ("dataset != 'ava'", "bd"),
        ("0 < ratio <= 1", "bc"),
        ("count > -5 and (ratio == 0 or dataset == 'wasd')", "ab"),
        ("count in [1, 3]", "ac"),
        ("ratio in (0, 1)", "ac"),
        ("count in [1.5, 2]", "b"),
        ("count not in []", "abcd"),
        ("dataset in ['ava', None]", "ac"),
        ("dataset not in ['ava']", "bd"),
        ("dataset is None", "c"),
        ("None == dataset", "c"),
        ("ratio != null", "abc"),
        ("good", "ad"),
        ("not good", "b"),
        ("good == false", "b"),
        ("count < ratio", ""),
        ("col('odd name') == 1", "a"),
        ("nothing == 'x'", ""),
        ("  count == 1 or\n  count == 2  # two lines", "ab"),
        ("count / 2 == 0.5", "a"),
        ("count // 3 == -2 or count % 3 == 0", "cd"),
        ("count * ratio + 1 >= 2 ** 1", "bc"),
        ("-count > 8 - 5 or abs(ratio - 0.6) < 0.2", "bd"),
        ("min(count, 2) == max(ratio, 2, 1)", "bc"),
        ("count / ratio > 0 or count % (count - 1) == 1", "bc"),
        ("nothing + 1 is None and good + 1 == 2", "ad"),
        (pc.field("count") > 2, "c"),
        (["d", "a"], "ad"),
    ],
)
def test_filters(where, kept):
    assert "".join(TABLE["sample_id"].filter(matching(TABLE, where)).to_pylist()) == kept


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("datset == 'ava'", "Did you mean 'dataset'"),
        ("dataset == ava", "text needs quotes"),
        ("dataset = 'ava'", "write it like"),
        ("dataset == 1", "text with a number"),
        ("count in ['1']", "text with a number"),
        ("count in [None, '1']", "text with a number"),
        ("count == [1, 2, 3, 4]", "only follow `in`"),
        ("ratio < None", "is None"),
        ("count", "must compare"),
        ("1 == 1", "must compare"),
        ("count is 1", "only with None"),
        ("dataset.startswith('a')", "only columns"),
        ("__import__('os').getpid() > 0", "only columns"),
        ("9 ** 9 ** 9 > count", "no finite number"),
        ("count << 2 > 1", "only columns"),
        ("dataset * 999999999 == 'a'", "needs numbers"),
        ("'a' * 999999999 == dataset", "needs numbers"),
        ("count + [1] > 1", "needs numbers"),
        pytest.param("not " * 60 + "good", "nests deeper", id="deep"),
        pytest.param("(" * 5000 + "good" + ")" * 5000, "write it like", id="brackets"),
        pytest.param("good or " * 20_000 + "good", "list of ids", id="long"),
        (["a", "z"], "such as 'z'"),
        (pc.field("absent") > 1, "absent"),
    ],
)
def test_mistakes_are_explained(where, message):
    with pytest.raises(ConfigError, match=message):
        matching(TABLE, where)


def test_a_filter_is_parsed_though_other_code_parses_python_meanwhile():
    with others_parsing():
        assert matching(TABLE, " or ".join(["count == 2"] * 50)).tolist() == [0, 1, 0, 0]


ATOMS = st.sampled_from(
    [*TABLE.column_names, "None", "true", "0", "-1", "1e999", "9" * 30, "'a'", r"'\ud800'", "[]"]
) | st.text(max_size=3)
OPERATORS = st.sampled_from(["==", "<", "!=", "in", "not in", "is", "and", "or", ",", "+"])
FILTERS = st.recursive(
    ATOMS,
    lambda inner: (
        st.builds("({} {} {})".format, inner, OPERATORS, inner)
        | st.builds(str.format, st.sampled_from(["not {}", "[{}]", "col({})", "-{}"]), inner)
    ),
    max_leaves=5,
)


@pytest.mark.slow
def test_any_text_gives_a_mask_or_a_config_error():
    def check(text):
        mask = matching(TABLE, text)
        assert (mask.dtype, mask.shape) == (bool, (4,))

    options = {"max_examples": max(10 * EXAMPLES, 400), "derandomize": not EXAMPLES}
    counts = count_outcomes(check, ConfigError, FILTERS, **options)
    assert counts["checked"] >= 5 and counts["refused"] >= 100, counts
