import pickle
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensorcomp as tc
from tensorcomp.expressions.expression import Expression
from tests import exact

FIGURE_1 = "(ABC ▷ (BD ▷ BE)) ▷ (ADF ▷ FG)"


def nested(node):
    return tuple(map(nested, node.children)) or "".join(node.label)


def test_base_sequence_frame_and_key():
    expression = tc.parse("(AB ▷ AC) ▷ ((BC ▷ AB) ▷ CD)")
    assert ["".join(term) for term in expression.terms] == ["AB", "AC", "BC", "AB", "CD"]
    assert expression.frame == tuple("ABCD")
    assert expression.key == ("A", "B")


def test_spellings_and_grouping():
    assert tc.parse("AB>BC>>CD") == tc.parse("((BA) ▷ {B, 'C'}) ▷ CD")
    assert tc.parse("AB > BC > CD") != tc.parse("AB > (BC > CD)")
    assert tc.parse("AB") >> tc.parse("BC > CD") == tc.parse("AB > (BC > CD)")
    assert len({tc.parse("AB > C"), tc.parse("BA > C")}) == 1


def test_the_tree_of_figure_1():
    tree = tc.parse(FIGURE_1).tree
    labels = ["ABCDEFG", "ABCDE", "ADFG", "ABC", "BDE", "ADF", "FG", "BD", "BE"]
    assert ["".join(node.label) for node in tree] == labels
    assert [node.number for node in tree.leftmost_branch] == [1, 2, 4]
    assert [node.number for node in tree.root.postorder()] == [4, 8, 9, 5, 2, 6, 7, 3, 1]
    assert [tree.covering(list(y)).number for y in ("", "BC", "ACD", "G")] == [4, 4, 2, 1]
    assert tree[5].covering("D") == tree[8]
    assert (tree[9].depth, tree[9].positions) == (3, range(2, 3))
    assert str(tree).splitlines()[2:4] == ["│  ├─ 4: ABC", "│  └─ 5: BDE"]
    with pytest.raises(tc.TensorcompError, match="Unknown variable 'AB'"):
        tree.covering("AB")
    with pytest.raises(tc.TensorcompError, match="1 to 9"):
        tree[0]


def test_random_shapes_parse_print_and_lose_terms():
    def without(expression, stays):
        if isinstance(expression, str):
            return expression if next(stays) else None
        left, right = without(expression[0], stays), without(expression[1], stays)
        return (left, right) if left and right else left or right

    rng = random.Random(0)
    for _ in range(300):
        shape = exact.random_expression(rng, count := rng.randint(1, 9))
        expression = tc.parse(exact.text(shape))
        assert nested(expression.tree.root) == shape
        assert len(expression.tree) == 2 * count - 1
        assert tc.parse(str(expression)) == expression
        gone = rng.sample(range(count), rng.randrange(count))
        expected = without(shape, (p not in gone for p in range(count)))
        assert expression.without(gone) == tc.parse(exact.text(expected))


@given(st.lists(st.lists(st.text(), unique=True, max_size=3), min_size=1, max_size=4))
def test_any_names_survive_printing(terms):
    expression = Expression.chain(terms)
    assert tc.parse(str(expression)).terms == expression.terms


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "column 1: expected a set"),
        ("AB >", "text ends"),
        ("AB BC", "column 4: expected ▷"),
        ("(AB > BC", "column 1: this \\( is never closed"),
        ("AB)", "closes nothing"),
        ("()", "expected a set"),
        ("x1 > x2", "braces"),
        ("grass", "write {grass}"),
        ("{wet grass}", "quote a name"),
        ("{a,}", "expected a name"),
        ("{a > b", "never closed"),
        ("A >\n> B", "line 2, column 1"),
    ],
)
def test_syntax_errors_say_where_and_why(text, message):
    with pytest.raises(tc.FormatError, match=message):
        tc.parse(text)


@pytest.mark.parametrize(
    "text",
    ["(" * 5000 + "A" + " > B)" * 5000, "A > (" * 5000 + "B" + ")" * 5000],
    ids=["left", "right"],
)
def test_depth_needs_no_recursion(text):
    expression = tc.parse(text)
    tree = expression.tree
    assert len(tree.root.postorder()) == 10_001
    assert str(tree).endswith("more nodes")
    assert pickle.loads(pickle.dumps(tree[77])).expression == tree[77].expression
    assert pickle.loads(pickle.dumps(expression)) == tc.parse(str(expression))
