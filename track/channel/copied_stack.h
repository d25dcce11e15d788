/* How much of its caller's stack a register-keeping hook passes on. Assembly code includes this too. */
#pragma once

#define COPIED_STACK_WORDS 16
