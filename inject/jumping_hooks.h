/* The hooks that end in a jump to the real function, which so finds its caller's stack and return address. */
#pragma once

#pragma GCC visibility push(hidden)

/* Calls patch_new_objects() first. */
void hook_lookup(void);

/* These set process_may_share_memory. */
void hook_vfork(void);
void hook_clone(void);

/* Goes to the sandbox's function instead for prctl and seccomp. */
void hook_syscall(void);

#pragma GCC visibility pop
