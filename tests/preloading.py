"""What the tests of the preload engine share."""

from harness import program, trace

MARKED_BIN = 7680  # of the blocks of survivor.c and launcher.c


def survivor(*flags, **options):
    return program("survivor.c", *flags, **options)


def preload(*command, **options):
    return trace(*command, engine="preload", **options)


def marked(process):
    return sum(each["count"] for each in process["histograms"]["allocation"]
               if each["from"] == MARKED_BIN)
