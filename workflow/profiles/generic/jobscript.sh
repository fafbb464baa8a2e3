#!/bin/sh
# properties = {properties}
# Outlive the queue's warning signals, so that a job stopped at its limit is marked as failed and tried again.
trap : TERM XCPU USR1 USR2
{exec_job}
