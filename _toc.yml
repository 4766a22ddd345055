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
  - caption: Reference
    chapters:
      - glob: book/reference/*
      - file: book/references
