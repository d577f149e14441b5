// Shows the worklist at `/` within OHIF, so that going to the next series neither loads OHIF again
// nor loses a read's unsaved edits.
import { mountWorklist } from '../worklist/worklist.js';
import { host } from './host.js';
import { createReactDiv } from './react-element.js';

const loadedStudies = new Map(); // by study UID: the SOP instance UIDs of each series, by its UID
let unmountWorklist;

export function addWorklistRoute() {
  const { customizationService, displaySetService } = host.services;
  const children = () => createReactDiv('srrl-worklist', handleMount);
  customizationService.setCustomizations(
    { 'routes.customRoutes': { $set: { routes: [{ path: '/', children }] } } },
    customizationService.Scope.Global,
  );
  displaySetService.subscribe(displaySetService.EVENTS.DISPLAY_SETS_ADDED, ({ displaySetsAdded }) =>
    displaySetsAdded.flatMap(({ instances = [] }) => instances).forEach(recordInstance),
  );
}

function recordInstance({ StudyInstanceUID, SeriesInstanceUID, SOPInstanceUID }) {
  if (!loadedStudies.has(StudyInstanceUID)) loadedStudies.set(StudyInstanceUID, {});
  (loadedStudies.get(StudyInstanceUID)[SeriesInstanceUID] ??= new Set()).add(SOPInstanceUID);
}

function handleMount(node) {
  unmountWorklist?.();
  unmountWorklist = node && mountWorklist(node, openUrl);
}

/** OHIF caches a study's metadata until the page is loaded again, and would omit later images. */
function openUrl(url, { id, study_uid: studyUid, instance_count: instanceCount }) {
  if (location.pathname !== '/') return; // the second click of a double click
  const study = loadedStudies.get(studyUid);
  const isStale = study && (!study[id] || (instanceCount && study[id].size !== instanceCount));
  if (isStale) return location.assign(url);
  history.pushState(null, '', url);
  dispatchEvent(new PopStateEvent('popstate')); // OHIF's router listens to this
}
