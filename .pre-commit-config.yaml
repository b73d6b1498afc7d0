# The tools come from the active environment, so they are the versions that `.[lint]` installs.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix --force-exclude
        language: system
        types_or: [python, pyi, jupyter]
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: system
        types_or: [python, pyi, jupyter, markdown]
      - id: mypy
        name: mypy
        entry: mypy
        language: system
        files: ^ebm_jax/
        pass_filenames: false
      - id: lint-imports
        name: lint-imports
        entry: lint-imports
        language: system
        files: ^ebm_jax/
        pass_filenames: false
      - id: notebook-outputs
        name: notebooks contain no outputs
        entry: '"output_type":'
        language: pygrep
        types: [jupyter]
