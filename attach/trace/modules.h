/* The modules of a raw trace, and the naming of its addresses by them. */
#pragma once

#include "attach/trace/parser.h"

bool modules_parse_executable(struct reader *reader);
bool modules_parse_module(struct reader *reader);
bool modules_parse_build_id(struct reader *reader);
bool modules_parse_node(struct reader *reader);
void modules_deinit(struct module_state *modules);
