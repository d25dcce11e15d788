/* Aborts unless the file holds a trace that the reader accepts. */
#pragma once

void read_back(int fd);
