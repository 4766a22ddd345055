format: jb-book
root: book/index
parts:
  - caption: Start here
    chapters:
      - file: book/quickstart
  - caption: "Part I: Objective Bayes"
    numbered: 1
    chapters:
      - glob: book/bayes/*
  - caption: "Part II: Higher-order inference"
    numbered: 1
    chapters:
      - glob: book/higher-order/*
  - caption: "Part III: Your own problem"
    numbered: 1
    chapters:
      - glob: book/practice/*
  - caption: "Part IV: Beyond the likelihood"
    numbered: 1
    chapters:
      - glob: book/joint/*
  - caption: Reference
    chapters:
      - file: book/reference/4-api
      - file: book/reference/3-notation
      - file: book/reference/5-speed
      - file: book/reference/2-map
      - file: book/reference/1-corrections
      - file: book/references
