# Built by `zensical build --strict`.
site_name: ebm_jax
site_description: Energy-based models in JAX

# The repository root, so that the README is the home page and relative links work in both.
docs_dir: .
exclude_docs: |
  *
  !*/
  !/*.md
  !/docs/**/*.md
  !/experiments/results/*.png
  !/notebooks/*.ipynb
  .*
  /site/
use_directory_urls: false

theme:
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            # Docstrings document the keyword arguments in `**options` individually.
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
            docstring_section_style: list
            filters: public
            members_order: source
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true

nav:
  - Home: README.md
  - Models:
      - docs/concepts.md
      - docs/models.md
      - docs/deep-models.md
  - Guides:
      - docs/data.md
      - docs/training.md
      - docs/scoring.md
      - docs/sweeps.md
      - docs/extending.md
      - docs/migrating.md
  - Results:
      - docs/results.md
      - docs/performance.md
  - Reference:
      - docs/command-line.md
      - docs/file-formats.md
      - docs/api/models.md
      - docs/api/inference.md
      - docs/architecture.md
      - CONTRIBUTING.md
      - CHANGELOG.md
