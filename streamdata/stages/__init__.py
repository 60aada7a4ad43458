"""The steps between reading and serving, for `Config(stages=[...])`.

    from streamdata import stages as st

    config = sd.Config(fps=25, stages=[st.Crop("video", 88, random=True), st.Flip("video")])

Most take a field, or a list of fields that then share the stage's draws. `into=` writes the result
under a new key, and keeps the old. To write your own, subclass `Stage`.
"""

from streamdata.batch.requests import Margin, RowRequest
from streamdata.stages.add import Add
from streamdata.stages.arrays import Pad, Subtract, Transpose
from streamdata.stages.base import Stage, ToDevice, Trim
from streamdata.stages.boxes import Crop, Erase, RandomResizedCrop
from streamdata.stages.chance import AllOf, OneOf, SomeOf
from streamdata.stages.channels import Gain, Mono, PeakNormalize, SwapChannels
from streamdata.stages.classes import ClassIds
from streamdata.stages.colour import ColorJitter, Grey, Sharpness
from streamdata.stages.dtypes import Cast
from streamdata.stages.labels import Bins, TargetFunction
from streamdata.stages.lists import PadLists
from streamdata.stages.mixing import AddNoise, MixDonor
from streamdata.stages.normalize import Normalize
from streamdata.stages.pictures import (
    Affine,
    ChannelsFirst,
    Flip,
    NameAxes,
    RandomEffect,
    Rotate,
)
from streamdata.stages.pooling import Pool
from streamdata.stages.rand_augment import RandAugment
from streamdata.stages.reverb import Reverb
from streamdata.stages.sizing import Fit, Resize
from streamdata.stages.sound import Loudness, Resample
from streamdata.stages.spec_augment import FrequencyMask, TimeMask, TimeWarp
from streamdata.stages.spectra import LogMel, Mfcc
from streamdata.stages.text import Tokenize
from streamdata.stages.transforms import Transform
from streamdata.stages.zscore import Standardize

__all__ = [
    "Add",
    "AddNoise",
    "Affine",
    "AllOf",
    "Bins",
    "Cast",
    "ChannelsFirst",
    "ClassIds",
    "ColorJitter",
    "Crop",
    "Erase",
    "Fit",
    "Flip",
    "FrequencyMask",
    "Gain",
    "Grey",
    "LogMel",
    "Loudness",
    "Margin",
    "Mfcc",
    "MixDonor",
    "Mono",
    "NameAxes",
    "Normalize",
    "OneOf",
    "Pad",
    "PadLists",
    "PeakNormalize",
    "Pool",
    "RandAugment",
    "RandomEffect",
    "RandomResizedCrop",
    "Resample",
    "Resize",
    "Reverb",
    "Rotate",
    "RowRequest",
    "Sharpness",
    "SomeOf",
    "Stage",
    "Standardize",
    "Subtract",
    "SwapChannels",
    "TargetFunction",
    "TimeMask",
    "TimeWarp",
    "ToDevice",
    "Tokenize",
    "Transform",
    "Transpose",
    "Trim",
]
