site_name: fairaa-dask
site_description: Fair archetypal analysis for data larger than memory

theme:
  name: readthedocs
  highlightjs: false # it would be fetched from another site
  navigation_depth: 3

extra_css:
  - site.css

nav:
  - index.md
  - Guides:
      - guides/personas.md
      - guides/mannequins.md
      - guides/cells.md
      - guides/climate.md
      - guides/end-members.md
      - notebooks/README.md
  - Data and fits:
      - input.md
      - scientific-data.md
      - choosing.md
  - Fairness:
      - fairness.md
      - audit.md
  - Results:
      - interpreting.md
      - report.md
      - new-rows.md
  - At scale:
      - clusters.md
      - Deployment:
          - deploy/README.md
          - deploy/hosts/README.md
          - deploy/slurm/README.md
          - deploy/kubernetes/README.md
          - deploy/docker/README.md
  - Look-up:
      - reference.md
      - model.md
      - performance.md
      - stores.md
      - architecture.md

exclude_docs: |
  /*.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks:
  - docs/site_hooks.py

watch:
  - deploy
  - fairaa_dask
  - notebooks

markdown_extensions:
  - attr_list
  - mkdocs-click
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            extensions:
              - docs/site_hooks.py:ComposedDocstrings
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
