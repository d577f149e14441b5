// What a Cornerstone viewport shows: which series, and which plane of the patient.
import { cross, distance, dot, minus, plus } from '../vectors.js';
import { host } from './host.js';

const GRID_TOLERANCE_MM = 0.5;
const ROUNDING_MM = 0.1;
const THICKEST_SLAB_MM = 3;

export const allViewports = () =>
  host.services.cornerstoneViewportService.getRenderingEngine()?.getViewports() ?? [];

export const activeViewport = () =>
  host.services.cornerstoneViewportService.getCornerstoneViewport(
    host.services.viewportGridService.getActiveViewportId(),
  );

export const isReformatted = (viewport) => viewport instanceof host.cornerstone.VolumeViewport;

/** From the image on screen, because OHIF's own state names a new series before it is drawn. */
export function seriesOf(viewport) {
  const volume = isReformatted(viewport) && volumeOf(viewport);
  const imageId = volume ? volume.imageIds[0] : viewport?.getCornerstoneImage?.()?.imageId;
  return imageId && host.cornerstone.metaData.get('instance', imageId)?.SeriesInstanceUID;
}

const volumeOf = (viewport) =>
  viewport.getActors().length && host.cornerstone.cache.getVolume(viewport.getVolumeId());

const positionOf = (imageId) =>
  host.cornerstone.metaData.get('imagePlaneModule', imageId)?.imagePositionPatient;

/** An original image lies where its own header says, whatever the camera does. */
export function planeOf(viewport) {
  const { focalPoint, viewPlaneNormal: normal, viewUp: up } = viewport.getCamera();
  const own = isReformatted(viewport) ? null : positionOf(viewport.getCornerstoneImage().imageId);
  return { pointLps: own ?? focalPoint, normal, up, right: cross(up, normal) };
}

const heightOver = (plane, pointLps) => dot(minus(pointLps, plane.pointLps), plane.normal);

export function pointAt(viewport, canvasPoint) {
  const [plane, pointLps] = [planeOf(viewport), viewport.canvasToWorld(canvasPoint)];
  return plus(pointLps, plane.normal, -heightOver(plane, pointLps));
}

export function isInSight(viewport, pointLps) {
  const [x, y] = viewport.worldToCanvas(pointLps);
  return (
    x >= 0 && y >= 0 && x <= viewport.element.clientWidth && y <= viewport.element.clientHeight
  );
}

/** How far a point lies from each of these images of a stack. */
export function gapsMm(viewport, imageIds, pointLps) {
  const plane = planeOf(viewport);
  return imageIds.map((imageId) =>
    Math.abs(
      heightOver(plane, pointLps) - heightOver(plane, positionOf(imageId) ?? plane.pointLps),
    ),
  );
}

/** Whether this is the slice that lies nearest to a point. */
export function showsPoint(viewport, pointLps) {
  const plane = planeOf(viewport);
  const gapMm = Math.abs(heightOver(plane, pointLps)) - ROUNDING_MM;
  if (isReformatted(viewport)) {
    const { getSpacingInNormalDirection } = host.cornerstone.utilities;
    return gapMm <= getSpacingInNormalDirection(viewport.getImageData(), plane.normal) / 2;
  }
  const imageIds = viewport.getImageIds();
  const index = imageIds.indexOf(viewport.getCornerstoneImage().imageId);
  const neighbours = imageIds.slice(Math.max(0, index - 1), index + 2);
  return gapMm <= Math.min(...gapsMm(viewport, neighbours, pointLps));
}

/** Why a click in this view would not name the place that the reader sees, if it would not. */
export function whyNotClickable(viewport) {
  if (!isReformatted(viewport)) return null;
  if (!hasTruePositions(volumeOf(viewport))) {
    return ['The slices are tilted or uneven.', 'Mark nodules on the original images.'];
  }
  const isSlab = viewport.getSlabThickness() > THICKEST_SLAB_MM;
  return isSlab ? ['A thick slab hides depth.', 'Mark nodules on a thin slice.'] : null;
}

const trueGrids = new WeakMap();

/** OHIF stacks slices evenly and upright, so it misplaces a tilted or uneven series. */
function hasTruePositions(volume) {
  if (!trueGrids.has(volume)) {
    const inPlace = (imageId, k) =>
      distance(positionOf(imageId), volume.imageData.indexToWorld([0, 0, k])) < GRID_TOLERANCE_MM;
    trueGrids.set(volume, volume.imageIds.every(inPlace));
  }
  return trueGrids.get(volume);
}
