from steepest.jobs.detect_model import DetectModel, Ratio, Usual

CLASSES = (DetectModel, Ratio, Usual)
