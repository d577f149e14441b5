// Brings a nodule into view, and keeps the panel on the series of the active view.
import { session } from '../session.js';
import { dot, minus, plus } from '../vectors.js';
import { host } from './host.js';
import { deselectRulers } from './rulers.js';
import {
  activeViewport,
  allViewports,
  gapsMm,
  isInSight,
  isReformatted,
  seriesOf,
} from './views.js';

export const PRIOR_VIEWPORT_ID = 'srrl-prior';
const CLOSE_UP_FIELD_MM = 120;

export const isComparing = () =>
  host.services.viewportGridService.getState().viewports.has(PRIOR_VIEWPORT_ID);

/** Return the views of the current read's series and of its prior. */
export const listReadViewports = () =>
  allViewports().filter(
    (viewport) => session.current && session.getView(seriesOf(viewport))?.read === session.current,
  );

export function activateRow(read, id) {
  deselectRulers();
  read.selectRow(id);
  jumpToSelectedRow();
}

/** `offset` is 1 for the next row and -1 for the previous one. The list wraps around. */
export function activateAdjacentRow(read, offset) {
  const { listedRows: rows, selectedRow } = read;
  const index = rows.includes(selectedRow) ? rows.indexOf(selectedRow) + offset : 0;
  if (rows.length) activateRow(read, rows.at(index % rows.length).id);
}

export function jumpToSelectedRow() {
  const row = session.current?.selectedRow;
  for (const viewport of row ? listReadViewports() : []) {
    const { isPrior } = session.getView(seriesOf(viewport));
    const pointLps = isPrior ? row.priorPointLps : row.pointLps;
    if (pointLps) jumpToPoint(viewport, pointLps, isComparing());
  }
}

/** Enlarge the selected nodule on the slice of its long axis. */
export function jumpToCalipers() {
  const { calipers, pointLps } = session.current.selectedRow;
  const [start, end] = calipers.long ?? [pointLps, pointLps];
  for (const viewport of listReadViewports()) {
    if (seriesOf(viewport) !== session.current.seriesUid) continue;
    jumpToPoint(viewport, plus(start, minus(end, start), 0.5), true);
  }
}

export function findNearestImageIndex(viewport, pointLps) {
  const gaps = gapsMm(viewport, viewport.getImageIds(), pointLps);
  return gaps.indexOf(Math.min(...gaps));
}

/** A stack moves its camera only once the slice has loaded. */
async function jumpToPoint(viewport, pointLps, isCloseUp) {
  if (isReformatted(viewport)) viewport.jumpToWorld(pointLps);
  else await viewport.setImageIdIndex(findNearestImageIndex(viewport, pointLps));
  if (viewport.isDisabled) return;
  if (isCloseUp || !isInSight(viewport, pointLps)) {
    const { focalPoint, position, viewPlaneNormal: normal } = viewport.getCamera();
    const offset = minus(pointLps, focalPoint);
    const shift = plus(offset, normal, -dot(offset, normal));
    viewport.setCamera({ focalPoint: plus(focalPoint, shift), position: plus(position, shift) });
  }
  if (isCloseUp) {
    const { clientWidth: width, clientHeight: height } = viewport.element;
    viewport.setCamera({ parallelScale: (CLOSE_UP_FIELD_MM / 2) * (height / width) });
  }
  viewport.render();
}

/** Follow the active view until `signal` aborts. */
export function followViews(signal) {
  const { cornerstoneViewportService: views, viewportGridService: grid } = host.services;
  const protocols = host.services.hangingProtocolService;
  const openActiveSeries = () => session.openSeries(seriesOf(activeViewport()));
  const filledIds = new Set(); // a new layout opens on the selected nodule; an enlarged view does not
  const subscriptions = [
    grid.subscribe(grid.EVENTS.ACTIVE_VIEWPORT_ID_CHANGED, openActiveSeries),
    grid.subscribe(grid.EVENTS.GRID_STATE_CHANGED, openActiveSeries),
    protocols.subscribe(protocols.EVENTS.PROTOCOL_CHANGED, () => filledIds.clear()),
    views.subscribe(views.EVENTS.VIEWPORT_DATA_CHANGED, ({ viewportId }) => {
      openActiveSeries();
      // Deferred, because OHIF has yet to scroll the view to its middle slice.
      if (isComparing() || !filledIds.has(viewportId)) setTimeout(jumpToSelectedRow);
      filledIds.add(viewportId);
    }),
  ];
  signal.addEventListener('abort', () => subscriptions.forEach(({ unsubscribe }) => unsubscribe()));

  // A saved read opens on its first nodule, unless the address names a slice.
  const openedReads = new WeakSet();
  function showOpenedRead() {
    const read = session.current;
    if (!read?.queue.isLoaded || openedReads.has(read)) return;
    openedReads.add(read);
    if (!new URLSearchParams(location.search).has('initialSopInstanceUid')) jumpToSelectedRow();
  }
  session.addEventListener('change', showOpenedRead, { signal });
}
