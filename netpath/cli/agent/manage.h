/* SPDX-License-Identifier: MIT */
/* netpath agent attach and detach, which ask the running agent. They return the exit status. */
#ifndef NP_AGENT_MANAGE_H
#define NP_AGENT_MANAGE_H

int manage_attach(int argc, char **argv);
int manage_detach(int argc, char **argv);

#endif
