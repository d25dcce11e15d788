/* In the self-contained command, stands in for the parts of glibc that load libraries. A static program that loads
 * one also loads the host's glibc, and crashes unless that is the very version it was built with. */
#include <pwd.h>
#include <stdio.h>

void *__wrap_dlopen(__attribute__((unused)) const char *name, __attribute__((unused)) int flags)
{
    return NULL;
}

int __wrap_getpwuid_r(uid_t uid, struct passwd *entry, char *buffer, size_t size, struct passwd **found)
{
    *found = NULL;
    FILE *users = fopen("/etc/passwd", "re");
    if (!users)
        return 0;
    while (fgetpwent_r(users, entry, buffer, size, found) == 0 && entry->pw_uid != uid)
        continue;
    fclose(users);
    return 0;
}
