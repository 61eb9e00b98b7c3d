"""TensorBoard's entry point.

A failed import here would stop TensorBoard itself, so this module needs nothing but TensorBoard.
"""

from tensorboard.plugins.base_plugin import TBContext, TBLoader, TBPlugin


class LossCurvesLoader(TBLoader):
    def load(self, context: TBContext) -> TBPlugin:
        # TensorBoard logs an error raised from here, and carries on without the tab.
        from tb_losscurves.dashboard.plugin import LossCurvesPlugin

        return LossCurvesPlugin(context)
