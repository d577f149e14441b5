// Shows the prior beside the current scan, with one window and linked scrolling.
import { session } from '../session.js';
import { minus, plus } from '../vectors.js';
import { host } from './host.js';
import {
  findNearestImageIndex,
  isComparing,
  jumpToSelectedRow,
  PRIOR_VIEWPORT_ID,
} from './navigation.js';
import { isSameRange } from './soft-tissue-window.js';
import { allViewports, isReformatted, seriesOf } from './views.js';

const CURRENT_VIEWPORT_ID = 'default';
const FRAME_COUNT_PER_LAYOUT = 2;

let isWindowLinked = false; // false while the prior loads, with its default window

const getViewport = (id) => host.services.cornerstoneViewportService.getCornerstoneViewport(id);
const listDisplaySets = (seriesUid) =>
  host.services.displaySetService.getDisplaySetsForSeries(seriesUid);

/** Show the series of `read` on the left, and its prior, if it has one, on the right. */
export async function showSideBySide(read) {
  const { prior } = read;
  try {
    if (prior) await loadPrior(prior);
    if (read !== session.current || prior !== read.prior) return;
    if (!prior && isComparing()) allViewports().forEach((viewport) => viewport.resetCamera());
    // OHIF does not reload a pane that keeps its series, so a failed one is removed first.
    if (!prior || isPriorPaneEmpty()) await setPanes([read.seriesUid]);
    if (prior) await setPanes([read.seriesUid, prior.image]);
  } catch {
    reportLoadFailure(read);
  }
}

const isPriorPaneEmpty = () => isComparing() && !seriesOf(getViewport(PRIOR_VIEWPORT_ID));

const reportLoadFailure = (read) =>
  read?.addNotice('The images of the prior could not be loaded.', {
    Retry: () => showSideBySide(read),
  });

async function loadPrior({ image, study_uid: StudyInstanceUID }) {
  if (listDisplaySets(image).length) return;
  // OHIF caches a failed request, and skips a study once any of its series has loaded.
  const [dataSource] = host.extensions.getActiveDataSource();
  dataSource.deleteStudyMetadataPromise(`${dataSource.getConfig().name}:${StudyInstanceUID}`);
  await host.commands.run('loadStudy', { StudyInstanceUID });
  if (!listDisplaySets(image).length)
    await dataSource.retrieve.series.metadata({ StudyInstanceUID });
}

async function setPanes(seriesUids) {
  const displaySetUids = seriesUids.map(
    (uid) =>
      listDisplaySets(uid).reduce((a, b) => (b.numImageFrames > a.numImageFrames ? b : a))
        .displaySetInstanceUID,
  );
  if (seriesOf(getViewport(PRIOR_VIEWPORT_ID)) !== seriesUids[1]) isWindowLinked = false;
  await host.services.viewportGridService.setLayout({
    numRows: 1,
    numCols: seriesUids.length,
    activeViewportId: CURRENT_VIEWPORT_ID,
    findOrCreateViewport: (index) => ({
      displaySetInstanceUIDs: [displaySetUids[index]],
      displaySetOptions: [{}],
      viewportOptions: {
        viewportId: index ? PRIOR_VIEWPORT_ID : CURRENT_VIEWPORT_ID,
        viewportType: 'stack',
        toolGroupId: 'default',
        initialImageOptions: { preset: 'middle' },
      },
    }),
  });
  // React applies the layout after `setLayout` resolves.
  for (let frame = 0; frame < FRAME_COUNT_PER_LAYOUT; frame++)
    await new Promise(requestAnimationFrame);
}

/** Return `[source, target]` if `element` is one pane of two that show a read and its prior. */
function findPanePair(element) {
  const panes = [CURRENT_VIEWPORT_ID, PRIOR_VIEWPORT_ID].map(getViewport);
  const [current, prior] = panes.map((pane) => session.getView(seriesOf(pane)));
  if (!prior?.isPrior || current?.read !== prior.read || panes.some(isReformatted)) return null;
  if (element === panes[0].element) return panes;
  return element === panes[1].element ? panes.toReversed() : null;
}

function copyWindow(element) {
  const [source, target] = findPanePair(element) ?? [];
  if (!source) return false;
  const { voiRange } = source.getProperties();
  if (!isSameRange(voiRange, target.getProperties().voiRange)) {
    target.setProperties({ voiRange });
    target.render();
  }
  return true;
}

const getPosition = (imageId) =>
  host.cornerstone.metaData.get('imagePlaneModule', imageId).imagePositionPatient;

/** Return the prior's offset at the selected nodule, at another one, or at the scans' centres. */
function getPriorOffset({ rows, selectedRow }, currentPane, priorPane) {
  const match = [selectedRow, ...rows].find((row) => row?.pointLps && row.priorPointLps);
  if (match) return minus(match.priorPointLps, match.pointLps);
  const getCentre = (pane) => getPosition(pane.getImageIds()[pane.getImageIds().length >> 1]);
  return minus(getCentre(priorPane), getCentre(currentPane));
}

/** The prior scrolls alone while the reader looks for a match on it. */
function linkScrolling({ target: element, detail: { imageId } }) {
  const panes = findPanePair(element);
  if (!panes || !session.current) return;
  const [source, target] = panes;
  const isFromPrior = source.id === PRIOR_VIEWPORT_ID;
  if (isFromPrior && session.isAwaitingPriorPoint) return;
  const offset = getPriorOffset(session.current, ...(isFromPrior ? panes.toReversed() : panes));
  const targetLps = plus(getPosition(imageId), offset, isFromPrior ? -1 : 1);
  target.setImageIdIndex(findNearestImageIndex(target, targetLps));
}

/** Keep the layout, the window and the prior's slice in step with the read until `signal` aborts. */
export function followPrior(signal) {
  const { cornerstoneViewportService: views, viewportGridService: grid } = host.services;
  const { IMAGE_LOAD_ERROR, VOI_MODIFIED, STACK_VIEWPORT_SCROLL } = host.cornerstone.Enums.Events;
  const options = { capture: true, signal }; // Cornerstone's events do not bubble
  document.addEventListener(
    VOI_MODIFIED,
    ({ target }) => isWindowLinked && queueMicrotask(() => copyWindow(target)),
    options,
  );
  document.addEventListener(STACK_VIEWPORT_SCROLL, linkScrolling, options);
  const { unsubscribe } = views.subscribe(views.EVENTS.VIEWPORT_DATA_CHANGED, () => {
    isWindowLinked = isComparing() && copyWindow(getViewport(CURRENT_VIEWPORT_ID)?.element);
  });
  const { eventTarget } = host.cornerstone;
  const handleImageError = () => isPriorPaneEmpty() && reportLoadFailure(session.current);
  eventTarget.addEventListener(IMAGE_LOAD_ERROR, handleImageError);
  signal.addEventListener('abort', () => {
    unsubscribe();
    eventTarget.removeEventListener(IMAGE_LOAD_ERROR, handleImageError);
  });

  const shownPriors = new WeakMap();
  let shownMatch;
  function updateLayout() {
    const read = session.current;
    if (!read?.priors || !read.queue.isLoaded) return;
    const isOpening = !shownPriors.has(read);
    if (isOpening || shownPriors.get(read) !== read.prior) {
      shownPriors.set(read, read.prior);
      const isOwnLayout = grid.getState().viewports.size > 1; // opening a read does not replace it
      if (read.prior ? !(isOpening && isOwnLayout) : !isOpening && isComparing())
        showSideBySide(read);
    }
    const match = String(read.selectedRow?.result?.prior_point_lps);
    if (match !== shownMatch && isComparing()) jumpToSelectedRow();
    shownMatch = match;
  }
  session.addEventListener('change', updateLayout, { signal });
}
