// Replaces the stock build's settings. Every address is on the page's own origin.
window.config = {
  routerBasename: '/',
  extensions: ['/extension/extension.js'],
  modes: ['/extension/mode.js'],
  modesConfiguration: Object.fromEntries(
    [
      'longitudinal',
      'segmentation',
      'tmtv',
      'microscopy',
      'preclinical-4d',
      'ultrasound-pleura-bline',
    ].map((name) => [`@ohif/mode-${name}`, { hide: { $set: true } }]),
  ),
  showStudyList: new URLSearchParams(location.search).has('studies'), // or else `/` is the worklist
  customizationService: [
    {
      // A and R decide a candidate.
      'ohif.hotkeyBindings': {
        $apply: (bindings) =>
          bindings.map((binding) => ({
            ...binding,
            keys: binding.keys.map((key) => (['a', 'r'].includes(key) ? `shift+${key}` : key)),
          })),
      },
      // A narrow list drops the patient id first, which is all that a de-identified study has.
      'workList.columns': {
        $apply: (columns) =>
          columns.map((column) =>
            column.id === 'mrn' ? { ...column, meta: { ...column.meta, priority: 100 } } : column,
          ),
      },
    },
  ],
  activateViewportBeforeInteraction: false, // or the first drag in a pane does nothing
  showLoadingIndicator: true,
  strictZSpacingForVolumeViewport: true,
  investigationalUseDialog: { option: 'never' }, // the panel says so all the time
  showPatientInfo: 'visible',
  maxNumberOfWebWorkers: 3,
  // A browser opens six connections to a host. Images leave one free, so that a click never queues.
  maxNumRequests: { interaction: 2, thumbnail: 1, prefetch: 2 },
  defaultDataSourceName: 'studies',
  dataSources: [
    {
      namespace: '@ohif/extension-default.dataSourcesModule.dicomweb',
      sourceName: 'studies',
      configuration: {
        name: 'studies',
        qidoRoot: '/proxy/dicom/qido',
        wadoRoot: '/proxy/dicom/wado',
        imageRendering: 'wadors',
        thumbnailRendering: 'wadors',
        enableStudyLazyLoad: true,
        supportsWildcard: true,
      },
    },
  ],
};
