// Switches every view of the current read between the soft-tissue window and the previous one.
import { host } from './host.js';
import { LUNG_WINDOW } from './lung-window.js';
import { listReadViewports } from './navigation.js';

const SOFT_TISSUE_WINDOW = [400, 40]; // width and level in HU, as in OHIF's preset

let previousRange = null;

export function toggleSoftTissueWindow() {
  const { toLowHighRange } = host.cornerstone.utilities.windowLevel;
  const viewports = listReadViewports();
  if (!viewports.length) return;
  const softTissueRange = toLowHighRange(...SOFT_TISSUE_WINDOW);
  const range = viewports[0].getProperties().voiRange;
  const isSoftTissue = isSameRange(range, softTissueRange);
  const lungRange = toLowHighRange(...LUNG_WINDOW.windowWidth, ...LUNG_WINDOW.windowCenter);
  const voiRange = isSoftTissue ? (previousRange ?? lungRange) : softTissueRange;
  previousRange = isSoftTissue ? null : { ...range };
  for (const viewport of viewports) {
    viewport.setProperties({ voiRange });
    viewport.render();
  }
}

export const isSameRange = (a, b) =>
  Math.abs(a.lower - b.lower) + Math.abs(a.upper - b.upper) < 0.01;
