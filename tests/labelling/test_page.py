import pytest

from tests.test_docs import checkout, follow  # noqa: F401, the first is a fixture


@pytest.mark.slow
def test_the_reference_page_prints_what_it_shows(checkout):  # noqa: F811
    follow("docs/reference/labelling.md")
    assert {"next.csv", "errors.csv", "tickets.png"} < {path.name for path in checkout.iterdir()}
