// Gives a list of what is wrong with the text of the page, or of the enlarged figure if there is one.
() => {
  const root = document.querySelector(":popover-open") ?? document.body;
  const faults = [], pieces = [], slack = 1.5, width = document.documentElement.clientWidth;
  if (document.documentElement.scrollWidth > width) faults.push("the page scrolls sideways");

  const channels = colour => colour.match(/[\d.]+/g).map(Number);
  const ground = element => {
    if (!element) return [255, 255, 255];
    const [r, g, b, alpha = 1] = channels(getComputedStyle(element).backgroundColor);
    return alpha === 1 ? [r, g, b] : ground(element.parentElement).map((under, i) => alpha * [r, g, b][i] + (1 - alpha) * under);
  };
  // As WCAG defines it.
  const luminance = rgb => [0.2126, 0.7152, 0.0722].reduce((sum, weight, i) => {
    const level = rgb[i] / 255;
    return sum + weight * (level <= 0.04045 ? level / 12.92 : ((level + 0.055) / 1.055) ** 2.4);
  }, 0.05);

  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  for (let node; (node = walker.nextNode()); ) {
    const element = node.parentElement, text = node.data.trim(), style = getComputedStyle(element);
    if (!text || !element.checkVisibility()) continue;
    const range = document.createRange(), name = JSON.stringify(text.slice(0, 40));
    range.selectNodeContents(node);
    const lines = [...range.getClientRects()].filter(line => line.width > 0);
    if (parseFloat(style.fontSize) < 11) faults.push(`${name} is tiny`);
    if (lines.length > 2 && text.length / lines.length < 5) faults.push(`${name} has a few letters a line`);
    const [dark, light] = [channels(style.color), ground(element)].map(luminance).sort((a, b) => a - b);
    if (light / dark < 4.5) faults.push(`${name} has too little contrast`);

    let scroller = element;
    while (scroller && getComputedStyle(scroller).overflowX === "visible") scroller = scroller.parentElement;
    const holder = element.closest("td, th, .tile, pre, figure, section, header").getBoundingClientRect();
    for (const line of lines) {
      const spills = line.left < holder.left - slack || line.right > holder.right + slack;
      const isCut = scroller ? getComputedStyle(scroller).overflowX !== "auto" : line.left < 0 || line.right > width;
      if (spills || isCut) faults.push(`${name} is clipped`);
      // What has scrolled out of a table's view covers nothing.
      const view = scroller?.getBoundingClientRect();
      if (!view || (line.bottom <= view.bottom && line.right <= view.right)) pieces.push({ node, name, line });
    }
  }
  pieces.sort((a, b) => a.line.top - b.line.top);
  pieces.forEach((one, i) => {
    for (let j = i + 1; j < pieces.length && pieces[j].line.top < one.line.bottom - slack; j++) {
      const other = pieces[j], shared = Math.min(one.line.right, other.line.right) - Math.max(one.line.left, other.line.left);
      if (other.node !== one.node && shared > slack) faults.push(`${one.name} overlaps ${other.name}`);
    }
  });
  return [...new Set(faults)];
}
