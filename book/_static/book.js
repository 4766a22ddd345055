// Search lists a term's definition first. Sphinx's second entry for it, which has only the title
// of the page and no description, goes last.
document.addEventListener("readystatechange", () => {
  if (!window.Scorer) return;
  Scorer.score = ([, , anchor, description, score]) => {
    if (!anchor.startsWith("#term-")) return score;
    return description ? 1000 + score : -1;
  };
});

// Phones draw no scroll bars, so mark whatever is too wide for its place. book.css shows the mark.
document.addEventListener("DOMContentLoaded", async () => {
  const article = document.querySelector("article");
  if (!article) return;
  // A formula's own scrollWidth would count the unseen copy that screen readers use.
  const width = (element) =>
    element.matches("mjx-container") ? element.firstChild.offsetWidth : element.scrollWidth;
  const scrolls = (element) =>
    width(element) > element.clientWidth + 2 &&
    ["auto", "scroll"].includes(getComputedStyle(element).overflowX);
  // A mark can itself change what overflows, so it stays until the page's width changes.
  let measuredAt;
  const mark = () => {
    const boxes = [...article.querySelectorAll("pre, div, dt, table, figure, mjx-container")];
    if (article.clientWidth !== measuredAt) {
      for (const box of article.querySelectorAll(".scrolls")) box.classList.remove("scrolls");
      measuredAt = article.clientWidth;
    }
    for (const box of boxes.filter(scrolls)) box.classList.add("scrolls");
  };
  new ResizeObserver(() => requestAnimationFrame(mark)).observe(article);
  await window.MathJax?.startup?.promise;
  await document.fonts.ready;
  measuredAt = null; // raw TeX is wider than the formula that replaces it
  mark();
});
