site_name: tenalgos
site_description: The classic data-mining algorithms, on NumPy, CuPy or JAX
copyright: The tenalgos authors, BSD 3-Clause licence

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Algorithms:
      - kmeans.md
      - knn.md
      - mixture.md
      - naive_bayes.md
      - cart.md
      - c45.md
      - Both trees: trees.md
      - adaboost.md
      - svm.md
      - linear_svm.md
      - apriori.md
      - pagerank.md
  - Backends:
      - Choosing and using: backends.md
      - gpu.md
      - streaming.md
      - dask.md
  - Commands:
      - command.md
      - mining_commands.md
  - Files and pictures:
      - files.md
      - basket_and_edge_files.md
      - encoder.md
      - model_files.md
      - plots.md
  - Reference:
      - exactness.md
      - differences.md
      - limits.md
      - api.md
      - benchmarks.md
      - changelog.md
  - Contributing:
      - architecture.md
      - development.md
not_in_nav: /examples/
exclude_docs: |
  /hooks.py
  __pycache__/
hooks: [docs/hooks.py]
watch: [README.md, CHANGELOG.md, examples, tenalgos]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # the theme's fonts would come from Google
  features: [content.code.copy, navigation.sections]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
            docstring_section_style: list
            extensions: [docs/hooks.py:FencedExamples]
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
