// A nodule's outline: a small LPS grid of bytes, x fastest, whose surface lies at one level.
import { dot, minus, plus } from '../vectors.js';

const SURFACE_LEVEL = 127.5;
const SAMPLES_PER_VOXEL = 2;
const MAX_CACHED_OUTLINES = 200;
const MAX_CACHED_CONTOURS = 8;

const outlineCache = new Map();

function getOrCompute(cache, maxSize, key, computeValue) {
  if (!cache.has(key)) {
    if (cache.size >= maxSize) cache.delete(cache.keys().next().value);
    cache.set(key, computeValue());
  }
  return cache.get(key);
}

/** Every reply repeats every outline, so an unchanged one keeps its object and its contours. */
export function parseOutline(json) {
  if (!json) return null;
  const { origin_lps_mm: originLps, voxel_mm: voxelMm, shape_zyx: shapeZyx, values } = json;
  const key = `${originLps};${voxelMm};${shapeZyx};${values}`;
  return getOrCompute(outlineCache, MAX_CACHED_OUTLINES, key, () => {
    const bytes = Uint8Array.from(atob(values), (character) => character.charCodeAt(0));
    return new Outline(originLps, voxelMm, shapeZyx.toReversed(), bytes);
  });
}

export class Outline {
  #contourCache = new Map();

  constructor(originLps, voxelMm, shapeXyz, values) {
    Object.assign(this, { originLps, voxelMm, shapeXyz, values });
  }

  toJSON() {
    return {
      origin_lps_mm: this.originLps,
      voxel_mm: this.voxelMm,
      shape_zyx: this.shapeXyz.toReversed(),
      values: btoa(Array.from(this.values, (byte) => String.fromCharCode(byte)).join('')),
    };
  }

  containsPoint(pointLps) {
    return this.#interpolateValue(...pointLps) > SURFACE_LEVEL;
  }

  /** Return where a plane of any direction cuts the surface, as line segments in LPS. */
  getContour(plane) {
    const key = `${plane.normal};${dot(plane.pointLps, plane.normal).toFixed(3)}`;
    return getOrCompute(this.#contourCache, MAX_CACHED_CONTOURS, key, () =>
      this.#traceContour(plane),
    );
  }

  /** Marching squares, over the grid's bounding box in the plane. */
  #traceContour({ pointLps, normal, right, up }) {
    const centre = plus(this.originLps, this.shapeXyz, this.voxelMm / 2);
    const getHalfExtentMm = (direction) =>
      (dot(direction.map(Math.abs), this.shapeXyz) / 2 + 3) * this.voxelMm;
    const heightMm = dot(minus(centre, pointLps), normal);
    if (Math.abs(heightMm) > getHalfExtentMm(normal)) return [];

    const stepMm = this.voxelMm / SAMPLES_PER_VOXEL;
    const [halfWidthMm, halfHeightMm] = [right, up].map(getHalfExtentMm);
    const corner = plus(
      plus(plus(centre, normal, -heightMm), right, -halfWidthMm),
      up,
      -halfHeightMm,
    );
    const getPoint = (column, row) => plus(plus(corner, right, column * stepMm), up, row * stepMm);
    const columnCount = Math.ceil((2 * halfWidthMm) / stepMm);
    const levels = Array.from({ length: Math.ceil((2 * halfHeightMm) / stepMm) }, (_, row) => {
      const [x, y, z] = getPoint(0, row);
      return new Float32Array(columnCount).map((_, column) => {
        const mm = column * stepMm;
        const value = this.#interpolateValue(
          x + mm * right[0],
          y + mm * right[1],
          z + mm * right[2],
        );
        return value - SURFACE_LEVEL;
      });
    });

    const segments = [];
    for (let row = 1; row < levels.length; row++) {
      for (let column = 1; column < columnCount; column++) {
        const ends = findCrossings(levels, column, row);
        while (ends.length) segments.push(ends.splice(0, 2).map((end) => getPoint(...end)));
      }
    }
    return segments;
  }

  /** Trilinear, and zero beyond the grid. */
  #interpolateValue(xMm, yMm, zMm) {
    const [nx, ny, nz] = this.shapeXyz;
    const x = (xMm - this.originLps[0]) / this.voxelMm;
    const y = (yMm - this.originLps[1]) / this.voxelMm;
    const z = (zMm - this.originLps[2]) / this.voxelMm;
    let value = 0;
    for (let k = Math.max(0, Math.floor(z)); k < Math.min(nz, z + 1); k++) {
      for (let j = Math.max(0, Math.floor(y)); j < Math.min(ny, y + 1); j++) {
        for (let i = Math.max(0, Math.floor(x)); i < Math.min(nx, x + 1); i++) {
          const weight = (1 - Math.abs(x - i)) * (1 - Math.abs(y - j)) * (1 - Math.abs(z - k));
          value += weight * this.values[(k * ny + j) * nx + i];
        }
      }
    }
    return value;
  }
}

const SQUARE_OFFSETS = [
  [-1, -1],
  [0, -1],
  [0, 0],
  [-1, 0],
];

/** Return the zero crossings on the edges of one square, as [column, row]: none, two or four. */
function findCrossings(levels, column, row) {
  const crossings = [];
  for (let index = 0; index < 4; index++) {
    const [from, to] = [SQUARE_OFFSETS[index], SQUARE_OFFSETS[(index + 1) % 4]];
    const fromLevel = levels[row + from[1]][column + from[0]];
    const toLevel = levels[row + to[1]][column + to[0]];
    if (fromLevel > 0 !== toLevel > 0) {
      const offset = plus(from, minus(to, from), fromLevel / (fromLevel - toLevel));
      crossings.push(plus([column, row], offset));
    }
  }
  return crossings;
}
