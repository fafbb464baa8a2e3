#!/bin/sh
# properties = {properties}
# Ignore the queue's warning signals, so that this script survives to report the job's failure and it is retried.
trap : TERM XCPU USR1 USR2
{exec_job}
