import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";
import globals from "globals";

// These files predate the lint check. List no others.
const UNLINTED_FILES = [
  "apps/ohif/app-config.js",
  "apps/ohif/extension.js",
  "apps/ohif/mode.js",
  "apps/ohif/vectors.js",
  "apps/ohif/viewer/host.js",
  "apps/ohif/viewer/lung-window.js",
  "apps/ohif/viewer/views.js",
];

export default defineConfig([
  globalIgnores([".venv*/", ...UNLINTED_FILES]),
  js.configs.recommended,
  { files: ["apps/ohif/**"], languageOptions: { globals: globals.browser } },
]);
