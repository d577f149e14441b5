// Makes the lung window every CT's default: in any layout, in thumbnails, and after a reset.
import { host } from './host.js';

export const LUNG_WINDOW = { windowWidth: [1500], windowCenter: [-600] };
const ABOVE_OHIFS_PROVIDER = 100_000;

export function defaultToLungWindow() {
  const { metaData } = host.cornerstone;
  metaData.addProvider((type, imageId) => {
    const isCtWindow =
      type === 'voiLutModule' && metaData.get('instance', imageId)?.Modality === 'CT';
    return isCtWindow ? LUNG_WINDOW : undefined;
  }, ABOVE_OHIFS_PROVIDER);
}
