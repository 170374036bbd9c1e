"""The explorer's tabs, one a file."""

from devexplorer.widgets.tabs.base import Tab
from devexplorer.widgets.tabs.doctor import Doctor
from devexplorer.widgets.tabs.memory import Memory
from devexplorer.widgets.tabs.overview import Overview
from devexplorer.widgets.tabs.peers import Peers
from devexplorer.widgets.tabs.processes import Processes
from devexplorer.widgets.tabs.properties import Properties
from devexplorer.widgets.tabs.streams import Streams

TABS: tuple[type[Tab], ...] = (Overview, Properties, Peers, Memory, Streams, Processes, Doctor)
