site_name: tensorcomp
site_description: Exact queries on compositional models, over any semifield
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            members_order: source
            filters: ["!^_", "^__(call|rshift|getitem)__$"]
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
validation:
  anchors: warn
  omitted_files: warn
nav:
  - Tutorial: index.md
  - Guides:
      - Queries: queries.md
      - Data cubes: cubes.md
      - Semiring einsum: einsum.md
      - Plans, limits and clusters: plans.md
      - Comparing and drawing plans: comparing.md
      - Learning and scikit-learn: learning.md
      - torch and JAX: differentiable.md
      - Command line: cli.md
      - From pgmpy or pyAgrum: migrating.md
  - Background:
      - Concepts: concepts.md
      - The paper: paper.md
      - Performance: performance.md
      - Architecture: architecture.md
  - Look-up:
      - Reference: reference.md
      - File formats: formats.md
      - Limits: limits.md
      - Changelog: changelog.md
