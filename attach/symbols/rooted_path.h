/* Opens files in another process's file system, whose owner may have laid traps for a reader who is root. */
#pragma once

/* In place of a root's descriptor: our own file system, and one that has no files. */
enum { OUR_ROOT = -1, NO_ROOT = -2 };

/* Opens a regular file for reading as if `root_fd` were "/". Returns -1 for anything else, and never blocks. */
int rooted_path_open(int root_fd, const char *path);
