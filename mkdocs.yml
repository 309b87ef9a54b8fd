site_name: structgraph
site_description: Learn graphs with a known structure from data.
theme:
  font: false
  features: [navigation.sections, content.code.copy]
nav:
  - Getting started: index.md
  - Choosing a formulation: choosing.md
  - Tuning and resampling: tuning.md
  - Which edges are real: evidence.md
  - Reading a graph: reading.md
  - Input and limits: input.md
  - Worked studies:
      - Overview: studies.md
      - A questionnaire: studies/questionnaire.md
      - A gene network: studies/genes.md
      - Sectors and portfolios: studies/prices.md
      - A new method: studies/method.md
  - Tutorials:
      - Adding a constraint: new-terms.md
      - Published models: models.md
      - Adding a loss or a variable: new-variables.md
      - Any model as an estimator: custom-estimators.md
      - Derivatives of a solve: derivatives.md
      - Validating a solver: validating.md
  - Maths:
      - Laplacians: maths/laplacian.md
      - Components: maths/components.md
      - Clusters: maths/clusters.md
      - Bipartite graphs: maths/bipartite.md
      - Sparse precisions: maths/precision.md
      - Hidden factors: maths/latent.md
      - Several graphs: maths/joint.md
      - GFA: maths/gfa.md
      - Heavy tails: maths/student.md
      - Missing values: maths/missing.md
      - Ranks and ordered answers: maths/correlations.md
      - Large sparse graphs: maths/sparse.md
      - The general solvers: maths/general.md
      - Certificates: maths/certificates.md
  - Gallery: gallery.md
  - Performance: performance.md
  - Reference:
      - API: api.md
      - Combinations: combinations.md
      - Coming from R: from-r.md
  - Architecture: architecture.md
markdown_extensions:
  - tables
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
            members_order: source
            filters: ["!^_", "!^(majorize|rescaled|on_subset|has_value|value_of|fingerprints|reordered|formula|violation|evolve|bind)$"]
