"""One network in every format. No two axes of its largest table can be swapped unnoticed."""

from tensorcomp import Table
from tests.formats.joints import composed

STATES = {"a": ["yes", "no"], "b": ["low", "mid", "high"], "c": ["on", "off"]}
C = [[[0.1, 0.9], [0.2, 0.8], [0.3, 0.7]], [[0.4, 0.6], [0.45, 0.55], [0.05, 0.95]]]
NETWORK = composed(
    "{a} > {b} > {a, b, c}",
    Table([0.25, 0.75], "a", states=STATES),
    Table([0.2, 0.3, 0.5], "b", states=STATES),
    Table(C, ["a", "b", "c"], states=STATES),
)

ROWS = """\
  (yes, low) 0.1, 0.9;
  (no, low) 0.4, 0.6;
  (yes, mid) 0.2, 0.8;
  (no, mid) 0.45, 0.55;
  (yes, high) 0.3, 0.7;
  (no, high) 0.05, 0.95;
"""
BIF = f"""\
network n {{
}}
variable a {{
  type discrete [ 2 ] {{ yes, no }};
}}
variable b {{
  type discrete [ 3 ] {{ low, mid, high }};
}}
variable c {{
  type discrete [ 2 ] {{ on, off }};
}}
probability ( c | a, b ) {{
{ROWS}}}
probability ( a ) {{
  table 0.25, 0.75;
}}
probability ( b ) {{
  table 0.2, 0.3, 0.5;
}}
"""

CELLS = "0.1 0.9 0.2 0.8 0.3 0.7 0.4 0.6 0.45 0.55 0.05 0.95"
XMLBIF = f"""\
<?xml version="1.0"?>
<BIF VERSION="0.3"><NETWORK><NAME>n</NAME>
<VARIABLE TYPE="nature"><NAME>a</NAME><OUTCOME>yes</OUTCOME><OUTCOME>no</OUTCOME></VARIABLE>
<VARIABLE><NAME> b </NAME>
<OUTCOME>low</OUTCOME><OUTCOME>mid</OUTCOME><OUTCOME>high</OUTCOME></VARIABLE>
<VARIABLE><NAME>c</NAME><OUTCOME>on</OUTCOME><OUTCOME>off</OUTCOME></VARIABLE>
<DEFINITION><FOR>c</FOR><GIVEN>a</GIVEN><GIVEN>b</GIVEN>
<TABLE>{CELLS}</TABLE></DEFINITION>
<DEFINITION><FOR>a</FOR><TABLE>0.25 <!-- 0.5 --> 0.75</TABLE></DEFINITION>
<DEFINITION><FOR>b</FOR><TABLE>0.2 0.3 0.5</TABLE></DEFINITION>
</NETWORK></BIF>
"""

XDSL = f"""\
<?xml version="1.0" encoding="UTF-8"?>
<smile version="1.0" id="n"><nodes>
<cpt id="a"><state id="yes"/><state id="no"/><probabilities>0.25 0.75</probabilities></cpt>
<cpt id="b"><state id="low"/><state id="mid"/><state id="high"/>
<probabilities>0.2 0.3 0.5</probabilities></cpt>
<cpt id="c"><state id="on"/><state id="off"/><parents>a b</parents>
<probabilities>{CELLS}</probabilities></cpt>
</nodes></smile>
"""

NET = """\
net { note = "100% {not; a} \\"comment\\""; }
node a { states = ("yes" "no"); }  % node z { }
discrete node b { states = ("low" "mid" "high"); position = (1 2); }
node c
{ states = (on off); }
potential (c | a b) {
  data = (((0.1 0.9) (0.2 0.8) (3 7))  % a=yes; "
          ((0.4 0.6) (0.45 0.55) (0.05 0.95)));
}
potential (a) { data = (1 3); }
potential (b | ) { data = (0.2 0.3 0.5); }
"""

UAI = f"""\
BAYES
3
2 3 2
3
1 0
1 1
3 0 1 2

2 0.25 0.75
3 0.2 0.3 0.5
12 {CELLS}
"""

TEXTS = {".bif": BIF, ".xmlbif": XMLBIF, ".xdsl": XDSL, ".net": NET, ".uai": UAI}
