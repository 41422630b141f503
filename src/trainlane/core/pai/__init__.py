"""Alibaba Cloud's PAI, through its official SDKs: DLC for jobs and DSW for notebooks."""
