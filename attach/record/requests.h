/* The recorder's side of --detach, --mark and --status. */
#pragma once

#include "attach/record/tree.h"

/* A command that waits for its answer. */
struct open_request {
    int fd;
    char kind;
    struct process_tree *tree;
    pid_t pid;
    char *path; /* Of the one member that it detaches. */
};

typedef ARRAY(struct open_request) request_list;

void requests_accept(request_list *requests, int socket, struct process_tree *tree, pid_t pid);

/* Answers those of the tree's requests that are done. */
void requests_answer(request_list *requests, const struct process_tree *tree);
