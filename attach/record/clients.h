/* The recorder's side of --detach, --mark and --status. */
#pragma once

#include "attach/record/control.h"
#include "attach/record/family.h"

/* A command that waits for its answer. */
struct client {
    int fd;
    char kind;
    struct family *family;
    pid_t pid;
    char *path; /* Of the one member that it detaches. */
};

typedef ARRAY(struct client) client_array;

void clients_accept(client_array *clients, int listener, struct family *family, pid_t pid);

/* Answers those of the family's clients whose request is done. */
void clients_answer(client_array *clients, const struct family *family);
