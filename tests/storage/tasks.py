from latchwork.django.tasks._framework import base


@base.task
def divide(a, by):
    return a / by
