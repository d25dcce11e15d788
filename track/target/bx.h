/* The x86-64 register rbx, on which a few functions base their frame. The loader's trampolines are among them. */
#pragma once

#include "track/base/system.h"

enum { DWARF_BX = 3, SIGNAL_FRAME_BX = offsetof(ucontext_t, uc_mcontext.gregs[REG_RBX]) };
