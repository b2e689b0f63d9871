// The Set up page, with one tab for each commissioning task.

import { createCalibrationTab } from "../components/calibration.js";
import { createCameraTab } from "../components/camera-aid.js";
import { createFeedSelector } from "../components/feed-selector.js";
import { createRegionTab } from "../components/region-editor.js";
import { createValvesTab } from "../components/valve-test.js";
import { createElement } from "../dom.js";
import { translate } from "../i18n.js";

const TAB_FACTORIES = {
  camera: createCameraTab,
  region: createRegionTab,
  calibration: createCalibrationTab,
  valves: createValvesTab,
};

export function createSetupPage(signal, requestedTab) {
  const activeTab = Object.hasOwn(TAB_FACTORIES, requestedTab) ? requestedTab : "camera";
  const links = Object.keys(TAB_FACTORIES).map((tab) => {
    const attributes = { href: `#setup/${tab}`, "aria-current": tab === activeTab && "page" };
    return createElement("a.button.chip", attributes, translate(`setup.${tab}`));
  });
  const feedSelector = activeTab === "camera" && createFeedSelector();
  const tabBar = createElement("div.row.full-width", links, createElement("span.spacer"), feedSelector);
  return createElement("div.columns", tabBar, TAB_FACTORIES[activeTab](signal));
}
