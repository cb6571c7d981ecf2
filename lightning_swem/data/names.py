"""What people call their columns, in the form that `tables.simplified` gives."""

_TEXT = """text texts body content message sentence review comment description document tweet utterance query question
    post abstract input txt fulltext reviewtext commenttext messagetext textbody subject title headline"""
_LABEL = """label labels category categories class classes target intent sentiment topic topics tag tags emotion y
    labeltext labelname classname"""
_PAIR = "premise hypothesis question answer query passage claim evidence context response sentence anchor"
_EXAMPLES = "patterns examples utterances samples phrases trainingphrases queries questions sentences texts text"
_BOOKKEEPING = "id annotator annotationid leadtime createdat updatedat agreement"  # as in Label Studio's CSV

BOOKKEEPING_NAMES = frozenset(_BOOKKEEPING.split())
TEXT_NAMES, LABEL_NAMES = frozenset(_TEXT.split()), frozenset(_LABEL.split())
CLASS_NAMES = (LABEL_NAMES | {"code", "section", "version"}) - {"target", "y", "sentiment"}  # which hold no quantity
PAIR_NAMES = frozenset(_PAIR.split())
EXAMPLE_NAMES = tuple(_EXAMPLES.split())  # for the list of a class's texts, the likeliest first
KNOWN_NAMES = TEXT_NAMES | LABEL_NAMES | {"id", "textpair"}
