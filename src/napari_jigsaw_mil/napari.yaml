name: napari-jigsaw-mil
display_name: Jigsaw MIL
visibility: public
categories: ["Image Processing", "IO", "Visualization"]
contributions:
  commands:
    - id: napari-jigsaw-mil.read
      python_name: napari_jigsaw_mil.gui.reader:get_reader
      title: Open a slide
    - id: napari-jigsaw-mil.sample
      python_name: napari_jigsaw_mil.gui.reader:sample
      title: Open a synthetic slide
    - id: napari-jigsaw-mil.analyse
      python_name: napari_jigsaw_mil.gui.analyse.dock:AnalyseDock
      title: Analyse a slide
    - id: napari-jigsaw-mil.train
      python_name: napari_jigsaw_mil.gui.train.dock:TrainDock
      title: Train a model
    - id: napari-jigsaw-mil.cohort
      python_name: napari_jigsaw_mil.gui.cohort.dock:CohortDock
      title: Predict and review a cohort
  readers:
    - command: napari-jigsaw-mil.read
      accepts_directories: true
      filename_patterns: ["*.tiff", "*.tif", "*.btf", "*.tf2", "*.tf8", "*.qptiff", "*.ptif",
        "*.svs", "*.scn", "*.ndpi", "*.mrxs", "*.bif", "*.vms", "*.vmu", "*.svslide", "*.avs",
        "*.czi", "*.png", "*.jpg", "*.jpeg", "*.jpe", "*.jfif", "*.bmp", "*.webp", "*.gif",
        "*.avif", "*.ppm", "*.pgm", "*.pnm", "*.tga", "*.jp2", "*.jpx", "*.jpf", "*.j2k", "*.j2c",
        "*.jpc", "*.dcm", "*.dicom", "*.zarr"]
  sample_data:
    - command: napari-jigsaw-mil.sample
      key: synthetic_slide
      display_name: Synthetic slide with a lesion
  widgets:
    - command: napari-jigsaw-mil.analyse
      display_name: Analyse
      tabify: true
    - command: napari-jigsaw-mil.train
      display_name: Train
      tabify: true
    - command: napari-jigsaw-mil.cohort
      display_name: Cohort
      tabify: true
  menus:
    napari/layers/classify:
      - command: napari-jigsaw-mil.analyse
      - command: napari-jigsaw-mil.train
      - command: napari-jigsaw-mil.cohort
