// Outline icons on a 24 × 24 grid.

import { createSvgElement } from "../dom.js";

const ICON_PATHS = {
  live: "M2 12h4l3-8 6 16 3-8h4",
  batches: "M3 8l9-5 9 5v8l-9 5-9-5zM3 8l9 5 9-5M12 13v8",
  recipes: "M4 6h9m4 0h3M4 12h3m4 0h9M4 18h11m4 0h1M15 4v4M9 10v4M17 16v4",
  fruit: "M3 10.5a7.5 7.5 0 1 0 15 0a7.5 7.5 0 1 0-15 0M16 16l5 5",
  teach: "M2 9l10-5 10 5-10 5zM6 11.5V16c3 3 9 3 12 0v-4.5M22 9v6",
  setup: "M3 8h4l2-3h6l2 3h4v11H3zM8.5 13a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0",
  check: "M4 13l5 5L20 6",
  pause: "M8 5v14M16 5v14",
  play: "M7 4l13 8-13 8z",
  drop: "M12 3c4 5 7 8 7 11.5a7 6.5 0 0 1-14 0C5 11 8 8 12 3z",
  clock: "M3 12a9 9 0 1 0 18 0a9 9 0 1 0-18 0M12 7v5l3 2",
  warning: "M12 3l10 18H2zM12 10v5M12 18v.1",
  close: "M6 6l12 12M18 6L6 18",
  plus: "M12 5v14M5 12h14",
  up: "M6 15l6-6 6 6",
  down: "M6 9l6 6 6-6",
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  refresh: "M20 12a8 8 0 1 1-2.5-5.8M19 2v5h-5",
  download: "M12 4v11M7 11l5 5 5-5M5 20h14",
  lock: "M5 11h14v10H5zM8 11V7a4 4 0 0 1 8 0v4",
};

export function createIcon(name) {
  const path = createSvgElement("path", { d: ICON_PATHS[name] });
  return createSvgElement("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, path);
}
