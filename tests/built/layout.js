// Runs in a typeset page. Returns what is too wide for the screen, and gives no sign of it.
async () => {
  const faults = [];
  const cut = (element) =>
    element.clientWidth > 1 &&
    (element.querySelector(":scope > mjx-math")?.offsetWidth ?? element.scrollWidth) >
      element.clientWidth + 2 &&
    getComputedStyle(element).overflowX !== "visible" &&
    !element.closest("svg, mjx-math, mjx-assistive-mml");
  const signed = (element) =>
    element.matches(".scrolls") && getComputedStyle(element).boxShadow !== "none";

  for (const folded of document.querySelectorAll("article details")) folded.open = true;
  for (let frame = 0; frame < 4; frame++) await new Promise(requestAnimationFrame);
  for (const element of document.querySelectorAll("article, article *")) {
    if (cut(element) && !signed(element)) {
      faults.push(`cut without a sign: ${element.outerHTML.slice(0, 120)}`);
    }
  }
  const { scrollWidth, clientWidth } = document.documentElement;
  if (scrollWidth > clientWidth + 2) faults.push(`wider than the screen: ${scrollWidth} px`);
  return faults;
}
