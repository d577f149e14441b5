// What the stock build lends us. Our modules cannot import its packages, so it hands them over.
export const host = {
  services: null,
  commands: null,
  extensions: null,
  cornerstone: null,
  tools: null,
};

export function joinHost({ servicesManager, commandsManager, extensionManager }) {
  const { cornerstone, cornerstoneTools } = extensionManager
    .getModuleEntry('@ohif/extension-cornerstone.utilityModule.common')
    .exports.getCornerstoneLibraries();
  Object.assign(host, {
    services: servicesManager.services,
    commands: commandsManager,
    extensions: extensionManager,
    cornerstone,
    tools: cornerstoneTools,
  });
}
