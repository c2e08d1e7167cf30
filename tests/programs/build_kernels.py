"""build_kernels.py FOLDER [FLAGS]: setup.py's build with more flags. Here a failure is an error."""

import sys

from setuptools import distutils

folder, *flags = sys.argv[1:]
arguments = ["--quiet", "build_ext", "--build-lib", folder, "--build-temp", folder]
distribution = distutils.core.run_setup("setup.py", arguments, stop_after="commandline")
(library,) = distribution.ext_modules
library.optional = False
library.extra_compile_args += flags
library.extra_link_args += flags
distribution.run_commands()
