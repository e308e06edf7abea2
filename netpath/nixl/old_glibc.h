/* SPDX-License-Identifier: MIT */
/* For the wheel: makes the templates of libstdc++ wait as they do with a glibc before 2.30. */
#include <bits/c++config.h>

#undef _GLIBCXX_USE_PTHREAD_COND_CLOCKWAIT
