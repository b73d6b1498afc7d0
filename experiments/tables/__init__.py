"""Generate the docs' tables. `render_NAME` fills the block after `<!-- table: NAME -->`."""

import re
from pathlib import Path

from experiments.tables import ablations, benchmarks, classics, papers, science

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"


def update_tables(text: str) -> str:
    namespace = vars(ablations) | vars(benchmarks) | vars(classics) | vars(papers) | vars(science)
    pattern = r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)"
    return re.sub(
        pattern,
        lambda match: f"{match[1]}\n{namespace['render_' + match[2]]()}\n{match[3]}",
        text,
        flags=re.S,
    )
