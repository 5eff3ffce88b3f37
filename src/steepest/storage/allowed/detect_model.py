from steepest.jobs.detect.model import DetectModel, Ratio, Usual

CLASSES = (DetectModel, Ratio, Usual)
