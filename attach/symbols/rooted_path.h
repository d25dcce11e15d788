/* Opens files in another process's file system, whose owner may have laid traps for a reader who is root. */
#pragma once

/* Opens a regular file for reading as if `root_fd` were "/", or by its plain path when that is -1. Else returns -1. */
int rooted_path_open(int root_fd, const char *path);
